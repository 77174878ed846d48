strata_test(json_test strata_json)
