#include "ctl/pull/headers.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <fstream>

#include "ctl/pull/retry.h"
#include "engine/base/strings.h"
#include "engine/base/units.h"
#include "engine/model/gguf/header.h"

namespace strata::ctl {
namespace {

namespace fs = std::filesystem;

// The first holds a later shard's header. The first shard's has the vocabulary, which takes some 10 MB.
constexpr uint64_t kFirstBytes = 256 * kKiB;
constexpr uint64_t kLeastFurtherBytes = 4 * kMiB;

// Sparse files that stand in for the hub's. It lives only between requests, so Ctrl-C hardly leaves one.
class SparseCopies {
 public:
  SparseCopies() {
    std::string name = fs::temp_directory_path() / "strata-XXXXXX";
    if (::mkdtemp(name.data()) == nullptr)
      throw Error("cannot create {}: {}; set TMPDIR", name, errno_text(errno));
    folder_ = name;
  }
  SparseCopies(const SparseCopies&) = delete;
  SparseCopies& operator=(const SparseCopies&) = delete;
  ~SparseCopies() {
    std::error_code ignored;
    fs::remove_all(folder_, ignored);
  }

  [[nodiscard]] fs::path add(const HubFile& file, std::string_view start, uint64_t bytes) const {
    fs::path path = folder_ / fs::path(file.path).filename();
    if (!(std::ofstream(path, std::ios::binary) << start << std::flush) ||
        ::truncate(path.c_str(), static_cast<off_t>(bytes)) != 0) {
      throw Error("cannot write {}: {}; set TMPDIR, or add --no-check", path.native(), errno_text(errno));
    }
    return path;
  }

 private:
  fs::path folder_;
};

// Lengthens `start` to `end` bytes.
void fetch_until(const Repository& repository, const HubFile& file, std::string& start, uint64_t end) {
  bool first = true;
  const auto receive = [&](int status, std::string_view bytes) {
    if (std::exchange(first, false) && status != kPartialContent) start.clear();
    start += bytes.substr(0, end - start.size());
  };
  // A server that knows no ranges would send the whole file.
  const auto has_enough = [&] { return start.size() == end; };
  repository.fetch(
      file, {.first_byte = start.size(), .end_byte = end, .receive = receive, .cancelled = has_enough});
  if (!has_enough())
    throw TransferError(fmt::format("the hub sent too little of {}", file.path), /*was_connected=*/true);
}

std::string fetch_header(const Repository& repository, const HubFile& file) {
  std::string start;
  for (uint64_t end = kFirstBytes; start.size() < file.bytes; end += std::max(kLeastFurtherBytes, end / 2)) {
    const uint64_t wanted = std::min(end, file.bytes);
    const auto attempt = [&] {
      if (start.size() < wanted) fetch_until(repository, file, start, wanted);
    };
    with_retries(repository.retries(), attempt, [&] { return start.size(); });
    if (!gguf::ends_within_header(SparseCopies().add(file, start, start.size()))) break;
  }
  return start;
}

}  // namespace

ModelFacts inspect_at_hub(const Repository& repository, const gguf::Variant& variant) {
  std::vector<std::string> headers;
  for (const std::string& path : variant.paths) {
    if (!repository.has(path)) return {.problem = "the repository lacks the file " + path};
    headers.push_back(fetch_header(repository, repository.file(path)));
  }
  const SparseCopies stand_ins;
  std::vector<fs::path> shards;
  shards.reserve(headers.size());
  for (const std::string& path : variant.paths)
    shards.push_back(
        stand_ins.add(repository.file(path), headers[shards.size()], repository.file(path).bytes));
  return inspect_model(shards.front());
}

}  // namespace strata::ctl
