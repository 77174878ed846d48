#include "daemon/loop/loop.h"

#include <thread>
#include <utility>

#include "engine/base/platform/threads.h"

namespace strata::loop {
namespace {

struct Offloaded {
  uv_work_t request{};
  std::function<Task()> work;
  Task then;
};

}  // namespace

Loop::Loop() {
  check_uv(uv_loop_init(&loop_), "start the event loop");
  wakeup_ = make_handle(this, uv_async_init, &loop_,
                        [](uv_async_t* wakeup) { static_cast<Loop*>(wakeup->data)->run_posted(); });
  uv_unref(reinterpret_cast<uv_handle_t*>(wakeup_.get()));
}

Loop::~Loop() {
  wakeup_.reset();
  run();  // Frees the handles that have been closed.
  uv_loop_close(&loop_);
}

void Loop::start_pool(const CpuSet& cpus) {
  // The first work starts the pool, whose threads take the name and mask of the thread that queues it.
  std::thread([&] {
    place_this_thread(ThreadRole::libuv_pool, cpus);
    offload([] { return [] {}; });
  }).join();
}

void Loop::run() { uv_run(&loop_, UV_RUN_DEFAULT); }

void Loop::post(Task task) {
  {
    const std::lock_guard lock(mutex_);
    posted_.push_back(std::move(task));
  }
  uv_async_send(wakeup_.get());
}

void Loop::run_posted() {
  {
    const std::lock_guard lock(mutex_);
    running_.swap(posted_);
  }
  for (const Task& task : running_) task();
  running_.clear();
}

void Loop::offload(std::function<Task()> work) {
  auto* job = new Offloaded{.work = std::move(work)};
  job->request.data = job;
  uv_queue_work(
      &loop_, &job->request,
      [](uv_work_t* request) {
        auto* started = static_cast<Offloaded*>(request->data);
        started->then = started->work();
      },
      [](uv_work_t* request, int /*status*/) {
        const std::unique_ptr<Offloaded> done(static_cast<Offloaded*>(request->data));
        done->then();
      });
}

Timer::Timer(Loop& loop, Task tick)
    : tick_(std::move(tick)), handle_(make_handle(this, uv_timer_init, loop.get())) {}

void Timer::start(std::chrono::milliseconds period) {
  if (uv_is_active(reinterpret_cast<uv_handle_t*>(handle_.get())) != 0) return;
  const auto call_copy = [](uv_timer_t* timer) { Task(static_cast<Timer*>(timer->data)->tick_)(); };
  uv_timer_start(handle_.get(), call_copy, period.count(), period.count());
}

void Timer::stop() { uv_timer_stop(handle_.get()); }

SignalWatch::SignalWatch(Loop& loop, int signal, Task caught)
    : caught_(std::move(caught)), handle_(make_handle(this, uv_signal_init, loop.get())) {
  const auto call = [](uv_signal_t* watch, int /*signal*/) {
    static_cast<SignalWatch*>(watch->data)->caught_();
  };
  check_uv(uv_signal_start(handle_.get(), call, signal), "watch for signals");
}

void SignalWatch::let_loop_end() { uv_unref(reinterpret_cast<uv_handle_t*>(handle_.get())); }

void SignalWatch::stop() { uv_signal_stop(handle_.get()); }

}  // namespace strata::loop
