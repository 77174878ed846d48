#include "daemon/page/page.h"

#include <algorithm>

namespace strata::page {
namespace {

// Whatever a model writes, the browser runs no script but ours, parses no text as HTML and asks no other
// host.
constexpr const char* kHeaders =
    "Content-Security-Policy: default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'\r\n"
    "X-Content-Type-Options: nosniff\r\n"
    "X-DNS-Prefetch-Control: off\r\n"
    "Referrer-Policy: same-origin\r\n"
    "Cache-Control: no-store\r\n";

const char* type_of(std::string_view name) {
  if (name.ends_with(".html")) return "text/html; charset=utf-8";
  if (name.ends_with(".css")) return "text/css; charset=utf-8";
  return name.ends_with(".svg") ? "image/svg+xml" : "text/javascript; charset=utf-8";
}

std::string_view name_in(const http::Request& head) {
  constexpr std::string_view kFolder = "/page/";
  if (head.path == "/" && head.accept.find("text/html") != std::string::npos &&
      head.accept.find("application/xhtml+xml") != std::string::npos) {
    return "index.html";  // Java's HTTP client also asks for text/html by default, and is no browser.
  }
  return head.path.starts_with(kFolder) ? std::string_view(head.path).substr(kFolder.size()) : "";
}

}  // namespace

const File* file_for(const http::Request& head) {
  if (head.method != "GET" && head.method != "HEAD") return nullptr;
  const std::span<const File> all = files();
  const auto found = std::ranges::find(all, name_in(head), &File::name);
  return found == all.end() ? nullptr : &*found;
}

http::Response response_with(const File& file) {
  return {.body = std::string(file.text), .headers = kHeaders, .content_type = type_of(file.name)};
}

}  // namespace strata::page
