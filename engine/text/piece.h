// A stretch of a prompt, and who wrote it.
#pragma once

#include <string>

namespace strata {

struct Piece {
  std::string text;
  // The chat format's own text. Only there is `<|im_end|>` a control token; in a message it is text.
  bool markup = false;
  // Later prompts are likely to share all that comes before it. Such a piece starts a turn.
  bool save_point = false;
};

}  // namespace strata
