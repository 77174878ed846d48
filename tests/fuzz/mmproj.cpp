// A vision tower's file, as far as the daemon reads it before any weight.
#include "engine/model/vision/tower.h"
#include "tests/fuzz/fuzz.h"

namespace strata::fuzz {

void try_input(std::string_view input) {
  static const gguf::Files kModel("tests/data/reference/qwen35/model.gguf");
  const model::Tower tower(open_gguf(input), kModel);
  require(tower.shape().most_tokens() > 0, "an image can have a token", "");
  for (const model::TowerTensor& tensor : tower.tensors())
    require(tensor.offset + tensor.rows * tensor.row_bytes <= tower.bytes(), "the tensors lie in the block",
            "");
}

}  // namespace strata::fuzz
