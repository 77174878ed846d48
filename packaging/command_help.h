// What `stratactl --help` and `stratactl COMMAND --help` say, taken apart.
#pragma once

#include <string>
#include <vector>

namespace strata::packaging {

struct Argument {
  std::string name;   // "--runs", or a positional's bare name
  std::string value;  // "INT"; empty for a flag
  std::string help;
};

struct Command {
  std::string name;  // empty for the program itself
  std::string help;
  std::string usage;  // what follows the name
  std::vector<Argument> arguments;
  std::string footer;
};

// The program itself, and then its commands. An Error if it cannot be run or lists none.
std::vector<Command> read_commands(const std::string& stratactl);

}  // namespace strata::packaging
