// The CPU's end of each card's mailbox: a thread that watches for a running step's requests and computes them
// on the pool, as it does a short chunk's tasks. It never calls CUDA, since a CUDA call can block while the
// GPU waits for the answer.
//
// Owned by the decode thread. The server spins during a step and for a moment after it, and then sleeps.
#pragma once

#include <atomic>
#include <functional>
#include <mutex>
#include <thread>

#include "engine/backend/expert_cache/miss_split.h"
#include "engine/backend/expert_cache/ram_cache.h"
#include "engine/backend/read_failure.h"
#include "engine/backend/workers/expert_file.h"
#include "engine/backend/workers/expert_runner.h"
#include "engine/base/platform/cpu_plan.h"
#include "kernels/mailbox.h"

namespace strata::backend {

// Where the server finds experts. One that RAM lacks is read into a spare slot there, if any is left.
struct ExpertTiers {
  const model::Model& model;
  uint8_t* ram;
  const RamCache& cache;
  const ExpertReader& disk;
};

// What the server has done in one step.
struct ServerReport {
  Effort computed;
  double disk_seconds = 0;
  std::vector<Placed> read;  // The slot is kNoSlot if there was no spare.
  ReadFailures failures;     // Those rows' outputs are rubbish.
};

class CpuExpertServer {
 public:
  // The input rows of a chunk's tasks.
  static constexpr int kMostChunkRows = 512;
  // Gives the next tasks, up to that many, or none at the end. It runs on the server's thread.
  using TaskSource = std::function<std::span<const ExpertTask>(int most)>;

  // A warm-up's results are thrown away, so it leaves out the experts on disk.
  enum class Step { real, warm_up };

  // A card, with its own part of the model.
  struct Client {
    ExpertTiers tiers;
    MailboxView mail;
  };

  // Takes the first of the plan's worker cores and gives the pool the others. Without any it shares the
  // housekeeping CPUs.
  CpuExpertServer(std::span<const Client> clients, const CpuPlan& cpus);
  ~CpuExpertServer();

  // Threads that compute, the server included.
  [[nodiscard]] int most_workers() const { return pool_.workers() + 1; }
  [[nodiscard]] int workers() const { return workers_; }
  void set_workers(int count);

  // A step runs between these two, and no slot of RAM may change once a client can ask. `end_step` first
  // calls `await_answer`, and has a report for each client.
  void begin_step(Step step = Step::real);
  std::vector<ServerReport> end_step();

  // Waits until the latest request is answered, however slow the disk. Throws DeviceFault if the pool has
  // failed.
  void await_answer() const;

  // Between steps and chunks: the caller and the pool share these jobs, which must not throw. New threads
  // would take milliseconds to start beside those that still spin.
  void run_jobs(int count, const std::function<void(int)>& job) {
    pool_.run(count, [&](int chunk, int /*thread*/) { job(chunk); });
  }

  // Between steps, for a prefill chunk: the server computes tasks while the caller goes on. Any thread may
  // call the other three while it has the lock. The last two wait until the source is used up. `finish_tasks`
  // throws DeviceFault if the pool has failed.
  [[nodiscard]] std::unique_lock<std::mutex> try_lock() { return {chunk_mutex_, std::try_to_lock}; }
  void start_tasks(const float* inputs, TaskSource source);
  void finish_tasks();
  void await_tasks() noexcept;

 private:
  enum class State { idle, stepping, stopping };

  struct Connection : Client {
    // These pass between the two threads with the mailbox's flags.
    std::vector<size_t> spares_taken;  // by size class
    ServerReport report;
  };

  void serve();
  void apply_workers();
  bool answer_if_asked(Connection& client);
  void answer(Connection& client);
  void run_chunk_tasks();
  void add_task(Connection& client, const ExpertUse& use, const uint8_t* expert);
  void read_and_add_tasks(Connection& client, std::span<const ExpertUse* const> uses);
  void run_tasks(Connection& client);

  std::vector<Connection> clients_;
  const model::Shape& shape_;  // for the dimensions that all clients share
  Pool pool_;
  ExpertRunner runner_;
  std::vector<ExpertTask> tasks_;
  std::vector<const ExpertUse*> on_disk_;
  HostMemory overflow_;  // for one row's experts
  std::atomic<int> workers_;
  std::atomic<State> state_ = State::idle;

  Step step_ = Step::real;  // passes with the mailboxes' flags

  std::mutex chunk_mutex_;
  const float* chunk_inputs_ = nullptr;
  TaskSource chunk_tasks_;
  std::atomic<bool> has_chunk_tasks_ = false;  // passes those two to the server, and back

  std::atomic<bool> failed_ = false;
  std::string failure_;  // published by `failed_`
  std::thread thread_;
};

}  // namespace strata::backend
