#include "ctl/image_file.h"

#include <fcntl.h>
#include <openssl/evp.h>

#include <cerrno>

#include "engine/base/descriptor.h"
#include "engine/base/error.h"
#include "engine/base/strings.h"
#include "engine/base/units.h"
#include "engine/image/decode.h"

namespace strata::ctl {
namespace {

// In base64 that is all that a request may hold.
constexpr size_t kMostBytes = 24 * kMiB;

std::string read_picture(const std::string& path) {
  const Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) throw Error("{}", errno_text(errno));
  std::string bytes;
  char piece[64 * kKiB];
  for (ssize_t count = 0; (count = ::read(file.get(), piece, sizeof piece)) != 0;) {
    if (count < 0) throw Error("{}", errno_text(errno));
    if (bytes.append(piece, count).size() > kMostBytes)
      throw Error("it is larger than {}; scale it down", format_bytes(kMostBytes));
  }
  image::read_size(bytes);
  return bytes;
}

}  // namespace

std::string image_url(const std::string& path) {
  try {
    const std::string bytes = read_picture(path);
    std::string base64((bytes.size() + 2) / 3 * 4, '\0');
    EVP_EncodeBlock(reinterpret_cast<uint8_t*>(base64.data()), reinterpret_cast<const uint8_t*>(bytes.data()),
                    static_cast<int>(bytes.size()));
    return "data:application/octet-stream;base64," + base64;
  } catch (const Error& error) {
    throw Error("cannot use the image {}: {}", path, error.what());
  }
}

}  // namespace strata::ctl
