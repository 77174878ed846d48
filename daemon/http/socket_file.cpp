#include "daemon/http/socket_file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <cerrno>

#include "engine/base/error.h"
#include "engine/base/strings.h"
#include "engine/base/unix_socket.h"

namespace strata::http {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void fail(const fs::path& path, std::string_view reason) {
  throw Error("cannot listen on {}: {}", path.string(), reason);
}

fs::file_type type_at(const fs::path& path) {
  std::error_code
      ignored;  // What cannot be examined cannot be locked either, and that has the better message.
  return fs::symlink_status(path, ignored).type();
}

}  // namespace

SocketFile::SocketFile(fs::path path) : path_(std::move(path)) {
  check_path();
  lock();
  remove_stale_socket();
  bind();
}

// The lock file stays: removing it would let two later daemons lock different files.
SocketFile::~SocketFile() { ::unlink(path_.c_str()); }

void SocketFile::check_path() const {
  if (path_.native().size() > kMostSocketPathBytes) {
    fail(path_,
         fmt::format("the path is too long, with {} bytes where a socket's may have {}; choose a shorter one",
                     path_.native().size(), kMostSocketPathBytes));
  }
  const fs::file_type type = type_at(path_);
  if (type != fs::file_type::socket && type != fs::file_type::not_found && type != fs::file_type::none) {
    fail(path_, "something that is not a socket is there already; move it, or choose another --socket");
  }
}

void SocketFile::lock() {
  const std::string lock_path = path_.native() + ".lock";
  lock_ =
      Descriptor(::open(lock_path.c_str(), O_RDONLY | O_CREAT | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK, 0600));
  if (lock_ && ::flock(lock_.get(), LOCK_EX | LOCK_NB) == 0) return;

  const int number = errno;
  if (number == ENOENT) fail(path_, "its folder does not exist; create it, or choose another --socket");
  if (number == EWOULDBLOCK)
    fail(path_, "another stratad is already using it; stop that, or choose another --socket");
  fail(path_, fmt::format("cannot lock {}: {}; choose another --socket", lock_path, errno_text(number)));
}

void SocketFile::remove_stale_socket() const {
  if (type_at(path_) != fs::file_type::socket) return;
  const int result = probe_socket(path_);
  if (result == 0 || result == EAGAIN) {
    fail(path_, "another program is already listening there; stop that, or choose another --socket");
  }
  if (result != ECONNREFUSED) fail(path_, fmt::format("a socket is there already: {}", errno_text(result)));
  if (::unlink(path_.c_str()) != 0) fail(path_, errno_text(errno));
}

void SocketFile::bind() {
  socket_ = make_unix_socket();
  if (!socket_) fail(path_, errno_text(errno));
  if (const int result = call_with_address(::bind, socket_, path_); result != 0)
    fail(path_, errno_text(result));
  // Nobody can connect before the server listens, so the mode that bind gave it was never in force.
  if (::chmod(path_.c_str(), 0660) != 0) fail(path_, errno_text(errno));
}

}  // namespace strata::http
