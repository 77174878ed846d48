#include "ctl/client.h"

#include <unistd.h>

#include <cerrno>
#include <optional>
#include <thread>

#include "ctl/terminal.h"
#include "engine/base/strings.h"
#include "engine/base/unix_socket.h"

namespace strata::ctl {
namespace {

constexpr std::string_view kDaemonAnswer = "the daemon's answer";
constexpr auto kPollEvery = std::chrono::milliseconds(100);
// A daemon listens before it loads its model, so this need only cover the start of a process.
constexpr auto kStartTimeout = std::chrono::seconds(3);

void throw_if_error(const json::Value& answer) {
  if (const json::Value error = answer["error"]) throw Refusal("{}", error["message"].text());
}

}  // namespace

bool Client::is_listening() const {
  const int error = probe_socket(socket_);
  return error == 0 || error == EAGAIN;
}

bool Client::is_absent() const {
  const int error = probe_socket(socket_);
  return error == ENOENT || error == ECONNREFUSED;
}

Client Client::without_waiting() const {
  Client copy = *this;
  copy.waits_ = false;
  return copy;
}

HttpResponse Client::exchange_once_there(const HttpRequest& request) const {
  const auto deadline = std::chrono::steady_clock::now() + kStartTimeout;
  for (;; std::this_thread::sleep_for(kPollEvery)) {
    try {
      return exchange(request);
    } catch (const TransferError& error) {
      if (error.connected || !waits_ || std::chrono::steady_clock::now() > deadline) throw;
      if (!is_absent() && !is_listening()) throw;
    }
  }
}

HttpResponse Client::send(std::string_view route, HttpRequest request) const {
  request.url = fmt::format("http://strata{}", route);
  request.socket = socket_;
  HttpResponse response;
  try {
    response = exchange_once_there(request);
  } catch (const TransferError& error) {
    if (error.connected) throw Error("lost the connection to the daemon at {}: {}", socket_, error.what());
    if (access(socket_.c_str(), W_OK) != 0 && errno != ENOENT) {
      const int number = errno;
      throw Error("cannot use the socket {}: {}{}", socket_, errno_text(number),
                  number == EACCES ? "; join its group (strata, for the service) and log in again" : "");
    }
    throw Error(
        "no daemon is listening at {}; start stratad, or name its socket with --socket or STRATA_SOCKET",
        socket_);
  }
  if (response.status == 0 || response.ok()) return response;  // 0: cancelled before the headers.
  if (response.body.starts_with('{')) throw_if_error(json::Document(response.body, kDaemonAnswer).root());
  throw Error("{} answered {} with HTTP {}; is it stratad's socket?", socket_, route, response.status);
}

json::Document Client::ask(std::string_view route, const std::string& body) const {
  return json::Document(send(route, {.json = body}).body, kDaemonAnswer);
}

void Client::stream(std::string_view route, const std::string& body,
                    const std::function<void(const json::Value&)>& on_event,
                    const std::function<bool()>& cancelled) const {
  constexpr std::string_view kData = "data: ";
  std::string unread;
  bool done = false;
  const auto on_line = [&](std::string_view line) {
    if (!line.starts_with(kData)) return;
    line.remove_prefix(kData.size());
    done = line == "[DONE]";
    if (done) return;
    const json::Document event(line, kDaemonAnswer);
    throw_if_error(event.root());
    on_event(event.root());
  };
  const auto receive = [&](int /*status*/, std::string_view bytes) {
    unread += bytes;
    size_t begin = 0;
    for (size_t end = 0; (end = unread.find('\n', begin)) != std::string::npos; begin = end + 1) {
      on_line(std::string_view(unread).substr(begin, end - begin));
    }
    unread.erase(0, begin);
  };
  send(route, {.json = body, .receive = receive, .cancelled = cancelled});
  if (!done && !(cancelled && cancelled())) throw Error("the daemon at {} broke off its reply", socket_);
}

void Client::wait_until_ready() const {
  std::optional<ProgressBar> bar;
  for (;; std::this_thread::sleep_for(kPollEvery)) {
    const json::Document answer = status();
    if (answer.root()["state"].text() != "loading") return;
    const json::Value loading = answer.root()["loading"];
    const int64_t total_bytes = loading["total_bytes"].integer(0);
    if (!bar && total_bytes > 0) bar.emplace("Waiting for the model to load", total_bytes);
    if (bar) bar->show(loading["loaded_bytes"].integer(0));
  }
}

}  // namespace strata::ctl
