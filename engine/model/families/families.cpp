#include <algorithm>

#include "engine/model/families/gemma4.h"
#include "engine/model/families/gpt_oss.h"
#include "engine/model/families/granitemoe.h"
#include "engine/model/families/llama.h"
#include "engine/model/families/qwen3.h"
#include "engine/model/families/qwen35.h"
#include "engine/model/families/qwen35moe.h"
#include "engine/model/families/qwen3moe.h"
#include "engine/model/families/qwen3next.h"
#include "engine/model/families/qwen4exp.h"

namespace strata::model {
namespace {

constexpr Family kFamilies[] = {kQwen4Exp, kQwen35Moe, kQwen35, kQwen3Next,  kQwen3Moe,
                                kQwen3,    kGptOss,    kGemma4, kGraniteMoe, kLlama};

}  // namespace

const Family* find_family(std::string_view name) {
  const Family* found = std::ranges::find(kFamilies, name, &Family::name);
  return found == std::end(kFamilies) ? nullptr : found;
}

std::string family_names() {
  std::string names;
  for (const Family& family : kFamilies) names.append(names.empty() ? "" : ", ").append(family.name);
  return names;
}

}  // namespace strata::model
