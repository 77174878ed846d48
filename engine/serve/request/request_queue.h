// The requests and control tasks that wait for the decode thread, first come first served. Any thread may
// call it.
//
// The choices of one call take one place in the queue, which moves to the back as each of them starts. So a
// call with many choices cannot keep the others waiting. A cancelled request neither counts against the
// capacity nor ever starts.
//
// Only requests for the loaded model start. All that waited for it when it was loaded have their turn then.
// A later one does not pass a request for another model, so no model starves.
#pragma once

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <stop_token>
#include <vector>

#include "engine/base/platform/request_ram.h"
#include "engine/serve/request/reply_event.h"
#include "engine/serve/request/request.h"

namespace strata::serve {

struct OpenModel;

struct QueuedRequest {
  Request request;
  EventSink sink;
  std::stop_token cancelled;
  std::shared_ptr<OpenModel> model;
  std::shared_ptr<RequestRam> ram;  // The engine sets it.
};

inline RequestError stopping_error() { return {RequestError::Kind::unavailable, "the daemon is stopping"}; }

// Work for the decode thread other than a request, such as applying a setting. Control tasks run before the
// requests that wait.
struct ControlTask {
  enum class When {
    any_time,          // between any two steps, or while the model is unloaded, which it then stays
    between_requests,  // with the model loaded and no request active
    between_loads,     // with no request active, where it may load and unload. None starts while it waits.
  };

  When when = When::any_time;
  std::function<void()> run;
  std::function<void(const RequestError&)> fail;  // called if `run` throws, or if it will never be called

  // Runs it or fails it. Only a DeviceFault gets past.
  void attempt() const;
};

struct QueueStatus {
  size_t waiting = 0;  // places
  size_t capacity = 0;
  uint64_t cancelled = 0;  // while they waited, since start-up
  bool idle = false;       // the decode thread waits, and nothing waits for it
};

class RequestQueue {
 public:
  explicit RequestQueue(size_t capacity) : capacity_(capacity) {}

  // A RequestError if the queue is full or closed.
  void push(QueuedRequest request);
  void push_choices(std::vector<QueuedRequest> choices);
  void post(ControlTask task);

  // Waits for a request, a task or the deadline. False once a stop is requested, or the queue has drained.
  bool wait(const std::stop_token& stop, std::optional<std::chrono::steady_clock::time_point> deadline = {});
  // Call it after a load, and with null after an unload.
  void serve_model(std::shared_ptr<OpenModel> model);
  // Whether take_request() would give one.
  bool has_request();
  // The model of the request that is due next, or null. `otherwise` if only a task needs a model.
  std::shared_ptr<OpenModel> needed_model(std::shared_ptr<OpenModel> otherwise);
  // Whether anything waits that the loaded model is in the way of.
  bool awaits_unload();
  // Neither waits. A task for any time is taken at any `now`.
  std::optional<QueuedRequest> take_request();
  std::optional<ControlTask> take_task(ControlTask::When now);

  // Fails the requests for a model that cannot be loaded. Returns their number.
  size_t fail_waiting(const OpenModel& model, const RequestError& reason);
  // Refuses later requests with `reason`.
  void drain(const RequestError& reason);
  // Also fails the waiting requests, and all tasks from now on.
  void close(const RequestError& reason);
  // Throws the reason after drain() or close().
  void require_open();

  QueueStatus status();

 private:
  struct Place {
    std::list<QueuedRequest> choices;  // not empty
    bool has_turn = false;

    [[nodiscard]] const std::shared_ptr<OpenModel>& model() const { return choices.front().model; }
  };

  std::list<Place>::iterator next_place();
  [[nodiscard]] bool has_task(ControlTask::When when) const;
  [[nodiscard]] bool empty() const { return requests_.empty() && tasks_.empty(); }
  void drop_cancelled();

  const size_t capacity_;
  std::mutex mutex_;
  std::condition_variable_any arrived_;
  std::list<Place> requests_;
  std::shared_ptr<OpenModel> served_;
  std::deque<ControlTask> tasks_;
  uint64_t cancelled_ = 0;
  bool awaited_ = false;
  std::optional<RequestError> refusal_;
  bool closed_ = false;
};

}  // namespace strata::serve
