// How a prompt shows an image to the Qwen models, which are the only ones that read any.
#pragma once

#include <string_view>

namespace strata::text {

// Three control tokens. The second is then repeated for each of the image's vectors.
inline constexpr std::string_view kImageMarkup = "<|vision_start|><|image_pad|><|vision_end|>";

}  // namespace strata::text
