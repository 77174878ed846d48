#include "engine/text/tools/unique_arguments.h"

#include <gtest/gtest.h>

namespace strata::tools {
namespace {

const ToolSchemas& one_schema() {
  static const ToolSchemas made(std::vector<Tool>{{"f", R"({"properties": {"list": {"type": "array"}}})"}});
  return made;
}

// A contradicted call ends with "!".
std::string sent(std::string_view json) {
  UniqueArguments whole(one_schema(), "f");
  std::string at_once = whole.feed(json);
  at_once += whole.finish();
  UniqueArguments by_byte(one_schema(), "f");
  std::string in_pieces;
  for (const char byte : json) in_pieces += by_byte.feed({&byte, 1});
  EXPECT_EQ(in_pieces + by_byte.finish(), at_once);
  return at_once + (whole.contradicted() ? "!" : "");
}

std::string long_value() { return '"' + std::string(kMaxHeldValueBytes, 'x') + '"'; }

TEST(UniqueArguments, ChangesNothingWithoutRepeats) {
  const std::string json =
      R"({ "a" : {"a": [1, {"b": 2}]}, "b:": "\",\"a\":}\\", "c":)" + long_value() + ",\n\"d\":1 }";
  for (size_t length = 0; length <= json.size(); ++length)
    EXPECT_EQ(sent(json.substr(0, length)), json.substr(0, length));
  EXPECT_EQ(sent("{ }"), "{ }");
}

TEST(UniqueArguments, TakesTheLastValueThatIsNotEmpty) {
  EXPECT_EQ(sent(R"({"a": 1, "b": 2, "a": 3})"), R"({"a": 3, "b": 2})");
  EXPECT_EQ(sent(R"({"a":"x","a":""})"), R"({"a":"x"})");
  EXPECT_EQ(sent(R"({"a":"x","a":)" + long_value() + "}"), R"({"a":)" + long_value() + "}");
  EXPECT_EQ(sent(R"({"a":"x","a":"cu)"), R"({"a":"x")");
}

TEST(UniqueArguments, GathersTheItemsOfAnArray) {
  EXPECT_EQ(sent(R"({"list":"a","list":"b","list":"c"})"), R"({"list":["a","b","c"]})");
  EXPECT_EQ(sent(R"({"list":[1],"list":[2]})"), R"({"list":[2]})");
}

TEST(UniqueArguments, StreamsALongValueAndAllBeforeIt) {
  const std::string start = R"({"path":"a","text":)" + long_value();
  EXPECT_EQ(UniqueArguments(one_schema(), "f").feed(start), start);
  EXPECT_EQ(sent(start + R"(,"path":"a","n":1,"n":2,"text":)" + long_value() + "}"), start + R"(,"n":2})");
  EXPECT_EQ(sent(start + R"(,"path":"b"})"), start + "!");
}

}  // namespace
}  // namespace strata::tools
