#include "ctl/pull/hub.h"

#include <algorithm>
#include <filesystem>

#include "ctl/pull/retry.h"
#include "ctl/terminal.h"
#include "engine/base/json/reader.h"
#include "engine/base/strings.h"

namespace strata::ctl {
namespace {

constexpr std::string_view kHubAnswer = "the hub's answer";
constexpr int kMaxPages = 100;  // Of 1,000 files each.

std::string escape_path(const std::filesystem::path& path) {
  std::string escaped;
  for (const std::filesystem::path& part : path) escaped += '/' + url_escape(part.native());
  return escaped;
}

// The URL in `<URL>; rel="next"`, or nothing.
std::string next_page(const std::string& link) {
  const size_t end = link.find(">; rel=\"next\"");
  if (end == std::string::npos) return {};
  const size_t begin = link.rfind('<', end) + 1;
  return link.substr(begin, end - begin);
}

bool may_pass(int status) { return status == 408 || status == 429 || (status >= 500 && status != 501); }

std::string_view advice(int status, bool has_token) {
  if (status == 404) return "check the name";
  if (status != 401 && status != 403) return "try again later";
  if (has_token) return "check the name, that the token is valid, and that its account may read the model";
  return "check the name; for a gated or private model, accept its terms and set HF_TOKEN or run `hf auth "
         "login`";
}

}  // namespace

bool is_contained_path(std::string_view path) {
  const auto is_name = [](const std::filesystem::path& part) {
    return !part.empty() && part != "/" && part != "." && part != "..";
  };
  const std::filesystem::path parts(path);
  return !path.empty() && std::all_of(parts.begin(), parts.end(), is_name) && escape_controls(path) == path;
}

bool is_repository_name(std::string_view name) {
  return is_contained_path(name) && std::ranges::count(name, '/') == 1;
}

Repository::Repository(HubAccess access, std::string name, std::string_view revision)
    : access_(std::move(access)), name_(std::move(name)) {
  const std::string url =
      fmt::format("{}/api/models{}/revision/{}", access_.endpoint, escape_path(name_), url_escape(revision));
  const json::Document info(get_with_retries(url, fmt::format("{} at revision {}", name_, revision)).body,
                            kHubAnswer);
  commit_ = info.root()["sha"].text();
  list_files();
}

void Repository::list_files() {
  std::string url = fmt::format("{}/api/models{}/tree/{}?recursive=true", access_.endpoint,
                                escape_path(name_), url_escape(commit_));
  for (int page = 0; !url.empty(); ++page) {
    if (page == kMaxPages) throw Error("the list of {}'s files has more than {} pages", name_, kMaxPages);
    const HttpResponse response = get_with_retries(url, "the list of files in " + name_);
    const json::Document listing(response.body, kHubAnswer);
    for (const json::Value& entry : listing.root().items()) {
      if (entry["type"].text() != "file") continue;
      const std::string_view path = entry["path"].text();
      if (!is_contained_path(path)) {
        if (path.ends_with(".gguf"))
          print_note(fmt::format("Leaving out a file with the unsafe name '{}'", printable(path)));
        continue;
      }
      const json::Value lfs = entry["lfs"];
      files_.push_back({.path = std::string(path),
                        .bytes = static_cast<uint64_t>(entry["size"].integer(0, int64_t{1} << 48)),
                        .digest = std::string((lfs ? lfs : entry)["oid"].text()),
                        .large = static_cast<bool>(lfs)});
    }
    url = next_page(response.link);
  }
}

bool Repository::has(std::string_view path) const {
  return std::ranges::find(files_, path, &HubFile::path) != files_.end();
}

const HubFile& Repository::file(std::string_view path) const {
  const auto found = std::ranges::find(files_, path, &HubFile::path);
  if (found == files_.end())
    throw Error("{} lacks the file {}; try another upload of the model", name_, path);
  return *found;
}

HttpResponse Repository::fetch(const HubFile& file, HttpRequest request) const {
  request.url = fmt::format("{}{}/resolve/{}{}", access_.endpoint, escape_path(name_), url_escape(commit_),
                            escape_path(file.path));
  return get(std::move(request), name_ + '/' + file.path);
}

HttpResponse Repository::get_with_retries(const std::string& url, std::string_view what) {
  HttpResponse response;
  with_retries(access_.retries, [&] { response = get({.url = url}, what); });
  has_answered_ = true;
  return response;
}

HttpResponse Repository::get(HttpRequest request, std::string_view what) const {
  // A listing's next page can be anywhere.
  if (request.url.starts_with(access_.endpoint + '/')) request.token = access_.token;
  HttpResponse response;
  try {
    response = exchange(request);
  } catch (const TransferError& error) {
    if (error.connected)
      throw TransferError(fmt::format("the download of {} broke off: {}", what, error.what()),
                          /*was_connected=*/true);
    const std::string reason = fmt::format("cannot reach the hub at {}: {}", access_.endpoint, error.what());
    if (has_answered_) throw TransferError(reason, /*was_connected=*/false);
    throw Error("{}; check the network and HF_ENDPOINT", reason);
  }
  if (response.ok()) return response;
  if (may_pass(response.status)) {
    throw TransferError(fmt::format("the hub answered HTTP {} for {}", response.status, what),
                        /*was_connected=*/true, response.retry_after);
  }
  throw Error("the hub answered HTTP {} for {}; {}", response.status, what,
              advice(response.status, !access_.token.empty()));
}

}  // namespace strata::ctl
