strata_test_program(tokenize main.cpp)
target_link_libraries(tokenize PRIVATE strata_text)
