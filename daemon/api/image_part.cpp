#include "daemon/api/image_part.h"

#include <openssl/evp.h>

#include "engine/base/error.h"

namespace strata::api {
namespace {

using json::Value;

constexpr std::string_view kDataScheme = "data:";

[[noreturn]] void refuse_reference() {
  throw Error("the daemon fetches no URL and stores no file; send the image itself, in base64");
}

// In either alphabet, with or without line breaks and padding.
std::string from_base64(std::string_view text) {
  std::string digits;
  digits.reserve(text.size() + 3);
  for (const char digit : text.substr(0, text.find_last_not_of("= \r\n\t") + 1)) {
    if (digit != ' ' && digit != '\r' && digit != '\n' && digit != '\t')
      digits += digit == '-' ? '+' : digit == '_' ? '/' : digit;
  }
  const size_t length = digits.size() * 3 / 4;
  digits.append(-digits.size() % 4, 'A');
  std::string bytes(digits.size() / 4 * 3, '\0');
  if (digits.find('=') != std::string::npos ||
      EVP_DecodeBlock(reinterpret_cast<uint8_t*>(bytes.data()),
                      reinterpret_cast<const uint8_t*>(digits.data()), static_cast<int>(digits.size())) < 0)
    throw Error("its data is not base64");
  bytes.resize(length);
  return bytes;
}

// Clients mix up bare base64, which has no colon, and data: URLs. The media type is often wrong, and is
// ignored.
std::string file_in(std::string_view text) {
  if (!text.starts_with(kDataScheme)) {
    if (text.find(':') != std::string_view::npos) refuse_reference();
    return from_base64(text);
  }
  const size_t comma = text.find(',');
  if (comma == std::string_view::npos || !text.substr(0, comma).ends_with(";base64"))
    throw Error("its URL must have the form data:TYPE;base64,DATA");
  return from_base64(text.substr(comma + 1));
}

bool is_low(const Value& detail) {
  const std::string_view level = detail.text_or("auto");
  if (level != "auto" && level != "low" && level != "high" && level != "original")
    detail.reject("auto, low, high or original");
  return level == "low";
}

}  // namespace

ImagePart read_image_part(const Value& attachment) {
  if (attachment.is_text()) return {file_in(attachment.text())};
  if (attachment["type"].text() == "image") {
    const Value source = attachment["source"];
    if (source["type"].text() != "base64") refuse_reference();
    return {file_in(source["data"].text())};
  }
  const Value url = attachment["image_url"];
  if (!url && attachment["file_id"]) refuse_reference();
  if (url.is_object()) return {file_in(url["url"].text()), is_low(url["detail"])};
  return {file_in(url.text()), is_low(attachment["detail"])};
}

}  // namespace strata::api
