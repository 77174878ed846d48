// A picture on disk, as the API takes it.
#pragma once

#include <string>

namespace strata::ctl {

// Its data: URL. An Error names a file that cannot be read, or that is no picture that the daemon could read.
std::string image_url(const std::string& path);

}  // namespace strata::ctl
