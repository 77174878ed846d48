#include "engine/settings/state_file.h"

#include <fcntl.h>
#include <sys/file.h>

#include <cerrno>
#include <fstream>
#include <optional>

#include "engine/base/descriptor.h"
#include "engine/base/error.h"
#include "engine/base/log.h"
#include "engine/base/strings.h"
#include "engine/base/units.h"

namespace strata::settings {
namespace {

namespace fs = std::filesystem;

// The largest model's use profile is a hundredth of this.
constexpr uint64_t kMaxStateBytes = 32 * kMiB;

void require(bool succeeded) {
  if (!succeeded) throw Error("{}", errno_text(errno));
}

// Empty if there is no file. A file that is too large is cut, and so counts as damaged.
std::optional<std::string> read_text(const fs::path& file) {
  std::error_code error;
  const uint64_t bytes = fs::file_size(file, error);
  if (error == std::errc::no_such_file_or_directory || error == std::errc::not_a_directory)
    return std::nullopt;
  if (error) throw Error("{}", error.message());
  std::string text(std::min(bytes, kMaxStateBytes), '\0');
  require(std::ifstream(file, std::ios::binary).read(text.data(), std::ssize(text)).good());
  return text;
}

void set_aside(const fs::path& file, std::string_view damage) {
  fs::path aside = file.native() + ".damaged";
  for (int n = 2; ::access(aside.c_str(), F_OK) == 0; ++n)
    aside = fmt::format("{}.damaged-{}", file.native(), n);
  if (::rename(file.c_str(), aside.c_str()) != 0)
    throw Error("it is damaged ({}) and cannot be set aside: {}", damage, errno_text(errno));
  log::warning("{} is damaged and was set aside as {}: {}", file.native(), aside.filename().native(), damage);
}

// An Error if there is a file that can be neither used nor set aside.
void examine(const fs::path& file, const std::function<void(const json::Value&)>& take) {
  const std::optional<std::string> text = read_text(file);
  if (!text) return;
  int64_t version = 0;
  try {
    const json::Document document(*text, "the file");
    version = document.root()["version"].integer(1);
    if (version <= kStateFileVersion) return take(document.root());
  } catch (const Error& damage) {
    return set_aside(file, damage.what());
  }
  throw Error("it is from a newer Strata (version {} of the format, not {})", version, kStateFileVersion);
}

void sync_folder(const fs::path& folder) {
  const Descriptor entries(::open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  require(entries && ::fsync(entries.get()) == 0);
}

void make_folder(const fs::path& folder) {
  std::vector<fs::path> missing;
  for (fs::path part = folder; !fs::exists(part); part = part.parent_path()) missing.push_back(part);
  fs::create_directories(folder);
  for (const fs::path& made : missing) sync_folder(made.parent_path());
}

// The temporary file has a fixed name, so that killed daemons leave at most one behind.
void replace(const fs::path& file, std::string_view text) {
  const std::string temporary = file.native() + ".new";
  ::unlink(temporary.c_str());
  const Descriptor out(::open(temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  require(static_cast<bool>(out));
  try {
    while (!text.empty()) {
      const ssize_t written = ::write(out.get(), text.data(), text.size());
      require(written >= 0);
      text.remove_prefix(written);
    }
    require(::fsync(out.get()) == 0 && ::rename(temporary.c_str(), file.c_str()) == 0);
  } catch (const Error&) {
    ::unlink(temporary.c_str());
    throw;
  }
  sync_folder(file.parent_path());
}

}  // namespace

bool StateDirLock::take() {
  if (folder_) return false;
  Descriptor folder(::open(path_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  // Only a lock that another process holds is an Error. A file system without locks is used unlocked.
  if (folder && ::flock(folder.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    throw Error("another stratad keeps its state in {}; stop that, or give this one another --state-dir",
                path_.native());
  }
  folder_ = std::move(folder);
  return static_cast<bool>(folder_);
}

bool StateDirLock::make_and_take() {
  try {
    make_folder(fs::absolute(path_));
  } catch (const std::runtime_error&) {
    return false;  // The write that follows fails in the same way, and names its file.
  }
  return take();
}

void read_state_file(const fs::path& file, const std::function<void(const json::Value&)>& take) {
  try {
    examine(file, take);
  } catch (const Error& obstacle) {
    log::warning("{} is ignored and left as it is: {}", file.native(), obstacle.what());
  }
}

void write_state_file(const fs::path& file, const std::function<void(json::Writer&)>& fill) {
  json::Writer out;
  fill(out.begin_object().field("version", kStateFileVersion));
  const auto failure = [&](std::string_view cause) {
    return Error("cannot store {}: {}; put that right, or give stratad another --state-dir", file.native(),
                 cause);
  };
  try {
    const fs::path whole = fs::absolute(file);
    examine(whole, [](const json::Value&) {});
    make_folder(whole.parent_path());
    replace(whole, out.end().take() + '\n');
  } catch (const fs::filesystem_error& error) {
    throw failure(error.code().message());
  } catch (const Error& error) {
    throw failure(error.what());
  }
}

}  // namespace strata::settings
