#include "ctl/http.h"

#include <curl/curl.h>

#include <exception>
#include <memory>

#include "engine/base/units.h"
#include "engine/settings/settings.h"

namespace strata::ctl {
namespace {

constexpr size_t kMaxBodyBytes = 256 * kMiB;  // Of a body that is kept in memory.
constexpr long kHubTimeoutSeconds = 60;       // For a connection, and then for each byte.

using Easy = std::unique_ptr<CURL, decltype(&curl_easy_cleanup)>;
using Headers = std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)>;

struct Transfer {
  const HttpRequest& request;
  Easy easy{curl_easy_init(), curl_easy_cleanup};
  HttpResponse response;
  std::exception_ptr failure;  // An exception must not cross libcurl's frames.

  template <class T>
  void set(CURLoption option, T value) {
    const CURLcode code = curl_easy_setopt(easy.get(), option, value);
    if (code != CURLE_OK) throw Error("libcurl refused an option: {}", curl_easy_strerror(code));
  }

  void read_status() {
    long status = 0;
    curl_easy_getinfo(easy.get(), CURLINFO_RESPONSE_CODE, &status);
    response.status = static_cast<int>(status);
  }

  void take(std::string_view bytes) {
    read_status();
    if (request.receive && response.ok()) return request.receive(response.status, bytes);
    if (response.body.size() + bytes.size() > kMaxBodyBytes) {
      throw Error("the answer from {} is larger than {}", request.url, format_bytes(kMaxBodyBytes));
    }
    response.body += bytes;
  }
};

size_t on_body(char* data, size_t /*one*/, size_t bytes, Transfer* transfer) {
  try {
    transfer->take({data, bytes});
    return bytes;
  } catch (...) {
    transfer->failure = std::current_exception();
    return 0;
  }
}

int on_progress(Transfer* transfer, curl_off_t, curl_off_t, curl_off_t, curl_off_t) {
  return transfer->request.cancelled() ? 1 : 0;
}

void configure(Transfer& transfer) {
  const HttpRequest& request = transfer.request;
  transfer.set(CURLOPT_URL, request.url.c_str());
  transfer.set(CURLOPT_USERAGENT, fmt::format("stratactl/{}", settings::version()).c_str());
  transfer.set(CURLOPT_WRITEFUNCTION, on_body);
  transfer.set(CURLOPT_WRITEDATA, &transfer);
  if (request.socket.empty()) {
    transfer.set(CURLOPT_PROTOCOLS_STR, "http,https");
    transfer.set(CURLOPT_FOLLOWLOCATION, 1L);
    transfer.set(CURLOPT_MAXREDIRS, 10L);
    transfer.set(CURLOPT_CONNECTTIMEOUT, kHubTimeoutSeconds);
    transfer.set(CURLOPT_LOW_SPEED_LIMIT, 1L);
    transfer.set(CURLOPT_LOW_SPEED_TIME, kHubTimeoutSeconds);
  } else {
    transfer.set(CURLOPT_UNIX_SOCKET_PATH, request.socket.c_str());
    transfer.set(CURLOPT_NOPROXY, "*");
  }
  if (!request.json.empty()) transfer.set(CURLOPT_POSTFIELDS, request.json.c_str());
  if (!request.token.empty()) {
    transfer.set(CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    transfer.set(CURLOPT_XOAUTH2_BEARER, request.token.c_str());
  }
  if (request.first_byte > 0 || request.end_byte > 0) {
    const std::string last = request.end_byte > 0 ? std::to_string(request.end_byte - 1) : "";
    transfer.set(CURLOPT_RANGE, fmt::format("{}-{}", request.first_byte, last).c_str());
  }
  if (request.cancelled) {
    transfer.set(CURLOPT_NOPROGRESS, 0L);
    transfer.set(CURLOPT_XFERINFOFUNCTION, on_progress);
    transfer.set(CURLOPT_XFERINFODATA, &transfer);
  }
}

}  // namespace

HttpResponse exchange(const HttpRequest& request) {
  const Headers json_headers(curl_slist_append(nullptr, "Content-Type: application/json"),
                             curl_slist_free_all);
  char detail[CURL_ERROR_SIZE] = "";
  Transfer transfer{request};
  configure(transfer);
  transfer.set(CURLOPT_ERRORBUFFER, detail);
  if (!request.json.empty()) transfer.set(CURLOPT_HTTPHEADER, json_headers.get());

  const CURLcode code = curl_easy_perform(transfer.easy.get());
  if (transfer.failure) std::rethrow_exception(transfer.failure);
  if (code != CURLE_OK && code != CURLE_ABORTED_BY_CALLBACK) {
    long sent_bytes = 0;
    curl_easy_getinfo(transfer.easy.get(), CURLINFO_REQUEST_SIZE, &sent_bytes);
    throw TransferError(detail[0] != '\0' ? detail : curl_easy_strerror(code), sent_bytes > 0);
  }
  transfer.read_status();
  curl_off_t retry_seconds = 0;
  curl_easy_getinfo(transfer.easy.get(), CURLINFO_RETRY_AFTER, &retry_seconds);
  transfer.response.retry_after = std::chrono::seconds(retry_seconds);
  curl_header* link = nullptr;
  if (curl_easy_header(transfer.easy.get(), "Link", 0, CURLH_HEADER, -1, &link) == CURLHE_OK) {
    transfer.response.link = link->value;
  }
  return std::move(transfer.response);
}

std::string url_escape(std::string_view text) {
  if (text.empty()) return {};  // To libcurl, a length of 0 means a C string.
  const std::unique_ptr<char, decltype(&curl_free)> escaped(
      curl_easy_escape(nullptr, text.data(), static_cast<int>(text.size())), curl_free);
  return escaped.get();
}

std::string url_unescape(std::string_view text) {
  if (text.empty()) return {};
  int bytes = 0;
  const std::unique_ptr<char, decltype(&curl_free)> plain(
      curl_easy_unescape(nullptr, text.data(), static_cast<int>(text.size()), &bytes), curl_free);
  return {plain.get(), static_cast<size_t>(bytes)};
}

}  // namespace strata::ctl
