#include "ctl/library/run.h"

#include <fcntl.h>
#include <sys/wait.h>

#include <cerrno>
#include <fstream>
#include <thread>

#include "ctl/library/state.h"
#include "ctl/pull/pull.h"
#include "ctl/stratad.h"
#include "ctl/terminal.h"
#include "engine/base/descriptor.h"
#include "engine/base/strings.h"
#include "engine/settings/library.h"
#include "engine/settings/local.h"

namespace strata::ctl {
namespace {

namespace fs = std::filesystem;

constexpr auto kSocketPollEvery = std::chrono::milliseconds(20);
// Nobody asked for a lasting daemon, so it should not keep the GPU for good.
constexpr std::string_view kIdleUnload = "15min";

fs::path find_or_pull(const Client& daemon, const std::string& name, const fs::path& folder) {
  std::error_code ignored;
  if (fs::is_regular_file(name, ignored)) return fs::absolute(name);
  const settings::Library library(folder);
  if (const settings::LibraryModel* model = library.named(name)) return model->path();
  const bool is_file_name = settings::is_plainly_a_path(name) && !name.starts_with("hf.co/") &&
                            !name.starts_with("huggingface.co/");
  if (is_file_name || name.find('/') == std::string::npos) {
    throw Error("\"{}\" is neither a file nor in `stratactl models`; a model at the hub is OWNER/REPOSITORY",
                printable(name));
  }
  return pull_files(daemon, {.model = name, .folder = folder}).files.front();
}

[[noreturn]] void report_failure(const fs::path& log) {
  constexpr std::string_view kError = "error: ";
  std::ifstream in(log);
  std::string reason = "it gave no reason";
  for (std::string line; std::getline(in, line);) {
    if (line.starts_with(kError)) reason = line.substr(kError.size());
  }
  throw Error("stratad did not start: {} (its log is {})", reason, log.native());
}

void start_daemon(const Client& daemon, const std::string& model) {
  const settings::Settings local = settings::local_settings();
  const fs::path socket = fs::absolute(daemon.socket());
  const fs::path log = local.state_dir / "stratad.log";
  std::error_code ignored;  // Whoever uses the folders says what is wrong with them.
  if (socket == settings::default_socket()) fs::create_directories(socket.parent_path(), ignored);
  if (fs::create_directories(local.state_dir, ignored))
    fs::permissions(local.state_dir, fs::perms::owner_all);
  const Descriptor output(::open(log.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_APPEND | O_CLOEXEC, 0600));
  if (!output) throw Error("cannot write {}: {}; set STRATA_STATE_DIR", log.native(), errno_text(errno));

  std::vector<std::string> flags{"--model=" + model, "--socket=" + socket.native()};
  if (local.origin("idle-unload") == settings::Origin::built_in)
    flags.push_back(fmt::format("--idle-unload={}", kIdleUnload));
  const pid_t child = start_stratad(flags, output.get());
  for (; !daemon.is_listening(); std::this_thread::sleep_for(kSocketPollEvery)) {
    if (::waitpid(child, nullptr, WNOHANG) != 0) report_failure(log);
  }
  try {
    daemon.without_waiting().wait_until_ready();
  } catch (const Error&) {
    ::waitpid(child, nullptr, 0);
    report_failure(log);
  }
  print_note(fmt::format("Started stratad, which logs to {}; `kill {}` stops it", log.native(), child));
}

}  // namespace

int run_model(const Client& daemon, const RunOptions& options, bool as_json) {
  if (!daemon.is_absent()) (void)daemon.status();  // Says so if this user may not use the socket.
  const LibraryState state = find_library_state(daemon, "");
  const fs::path file = find_or_pull(daemon, options.name, state.folder);
  const settings::Library library(state.folder);
  const settings::LibraryModel* listed = library.with_file(file);

  ChatOptions chat_options = options.chat;
  if (listed != nullptr) chat_options.model = listed->name;
  if (daemon.is_absent()) start_daemon(daemon, listed != nullptr ? listed->name : file.native());
  // A daemon gives its default to a name that it does not know.
  if (listed == nullptr && !same_file(file, find_library_state(daemon, "").default_model)) {
    throw Error("{} is not in the daemon's library; link it into {}, or use `stratactl set model=FILE`",
                file.native(), state.folder.native());
  }
  return chat(daemon, chat_options, as_json);
}

}  // namespace strata::ctl
