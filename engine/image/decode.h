// Reads JPEG, PNG and WebP files, which it tells apart by their first bytes.
//
// Whatever is wrong is an Error whose message can follow the image's name, such as "it is a GIF file; ...".
// Any thread may call these.
#pragma once

#include <string_view>

#include "engine/image/pixels.h"

namespace strata::image {

inline constexpr int64_t kMostPixels = int64_t{8192} * 8192;

// The size that `decode` would give, from the headers alone.
Size read_size(std::string_view file);

// The picture as a viewer shows it on white: turned as its EXIF data says, and of an animation the first
// frame. Colour profiles are not applied.
Pixels decode(std::string_view file);

}  // namespace strata::image
