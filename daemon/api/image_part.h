// The file that an image brings, in the form of any dialect.
#pragma once

#include <string>

#include "engine/base/json/reader.h"

namespace strata::api {

struct ImagePart {
  std::string file;
  bool low_detail = false;
};

// For an attachment that is_image(). An Error if it brings no file, or only says where one is.
ImagePart read_image_part(const json::Value& attachment);

}  // namespace strata::api
