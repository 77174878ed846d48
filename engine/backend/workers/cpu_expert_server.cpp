#include "engine/backend/workers/cpu_expert_server.h"

#include <algorithm>
#include <latch>
#include <utility>

#include "engine/base/clock.h"
#include "engine/base/error.h"
#include "engine/base/platform/threads.h"

namespace strata::backend {
namespace {

using Clock = std::chrono::steady_clock;
using Flag = std::atomic_ref<uint32_t>;

CpuSet pool_cpus(const CpuPlan& cpus) {
  return cpus.workers.empty() ? CpuSet{} : CpuSet(cpus.workers.begin() + 1, cpus.workers.end());
}

uint64_t largest_expert_bytes(std::span<const CpuExpertServer::Client> clients) {
  uint64_t bytes = 0;
  for (const CpuExpertServer::Client& client : clients) {
    for (const SizeClass& size : client.tiers.cache.sizes().classes) bytes = std::max(bytes, size.bytes);
  }
  return bytes;
}

}  // namespace

CpuExpertServer::CpuExpertServer(std::span<const Client> clients, const CpuPlan& cpus)
    : shape_(clients.front().tiers.model.shape()),
      pool_(pool_cpus(cpus)),
      runner_(pool_, {shape_.width, shape_.mixture.width, kMaxWindow * shape_.mixture.used, kMostChunkRows,
                      shape_.mixture.activation}),
      overflow_(shape_.mixture.used * largest_expert_bytes(clients)),
      workers_(most_workers()) {
  for (const Client& client : clients)
    clients_.push_back({client, std::vector<size_t>(client.tiers.cache.sizes().classes.size())});
  std::latch placed(1);
  thread_ = std::thread([&] {
    place_this_thread(ThreadRole::expert_server,
                      cpus.workers.empty() ? cpus.housekeeping : CpuSet{cpus.workers.front()});
    placed.count_down();
    serve();
  });
  placed.wait();
}

CpuExpertServer::~CpuExpertServer() {
  state_ = State::stopping;
  state_.notify_one();
  thread_.join();
}

void CpuExpertServer::set_workers(int count) { workers_ = std::clamp(count, 1, most_workers()); }

void CpuExpertServer::begin_step(Step step) {
  step_ = step;
  for (Connection& client : clients_) std::ranges::fill(client.spares_taken, 0);
  state_ = State::stepping;
  state_.notify_one();
}

std::vector<ServerReport> CpuExpertServer::end_step() {
  await_answer();
  state_ = State::idle;
  std::vector<ServerReport> reports;
  reports.reserve(clients_.size());
  for (Connection& client : clients_) reports.push_back(std::exchange(client.report, {}));
  return reports;
}

void CpuExpertServer::await_answer() const {
  constexpr auto kPollPeriod = std::chrono::microseconds(100);
  for (const Connection& client : clients_) {
    const uint32_t asked = Flag(client.mail.mailbox->request).load(std::memory_order_acquire);
    while (Flag(client.mail.mailbox->response).load(std::memory_order_acquire) != asked) {
      if (failed_) throw DeviceFault("{}", failure_);
      std::this_thread::sleep_for(kPollPeriod);
    }
  }
}

void CpuExpertServer::start_tasks(const float* inputs, TaskSource source) {
  chunk_inputs_ = inputs;
  chunk_tasks_ = std::move(source);
  has_chunk_tasks_ = true;
  begin_step();
}

void CpuExpertServer::await_tasks() noexcept {
  while (has_chunk_tasks_ && !failed_) std::this_thread::yield();
  state_ = State::idle;
}

void CpuExpertServer::finish_tasks() {
  await_tasks();
  if (failed_) throw DeviceFault("{}", failure_);
}

void CpuExpertServer::serve() {
  constexpr auto kHotTime = std::chrono::milliseconds(2);  // longer than the gap between two steps
  // Several layers in a row may have no work for the pool, and waking it costs more than an expert. So while
  // steps keep asking, it is nudged before it can fall asleep. On an H200, 35B at 10.5 GiB gains 0.7%.
  constexpr auto kNudgePeriod = std::chrono::microseconds(500);
  constexpr auto kNudgedTime = std::chrono::milliseconds(50);
  constexpr int kSpinsPerLook = 256;
  Clock::time_point last_step;
  Clock::time_point last_answer;
  Clock::time_point last_nudge;
  try {
    for (State state = state_; state != State::stopping; state = state_) {
      if (state == State::stepping) {
        last_step = Clock::now();
        if (last_step - last_nudge > kNudgePeriod && last_step - last_answer < kNudgedTime) {
          pool_.wake();
          last_nudge = last_step;
        }
      } else if (Clock::now() - last_step > kHotTime) {
        state_.wait(State::idle);
        pool_.wake();
      }
      for (int spin = 0; spin < kSpinsPerLook; ++spin) {
        if (has_chunk_tasks_) {
          run_chunk_tasks();
          last_nudge = last_answer = last_step = Clock::now();
        }
        for (Connection& client : clients_) {
          if (answer_if_asked(client)) last_nudge = last_answer = Clock::now();
        }
        __builtin_ia32_pause();
      }
      if (pool_.workers() == 0) std::this_thread::yield();  // It may share a CPU with the decode thread.
    }
  } catch (const std::exception& fault) {
    failure_ = fault.what();
    failed_ = true;
  }
}

void CpuExpertServer::apply_workers() {
  if (pool_.active_workers() != workers_ - 1) pool_.set_active_workers(workers_ - 1);
}

void CpuExpertServer::run_chunk_tasks() {
  apply_workers();
  for (auto tasks = chunk_tasks_(kMaxWindow); !tasks.empty(); tasks = chunk_tasks_(kMaxWindow))
    runner_.run(tasks, chunk_inputs_);
  has_chunk_tasks_ = false;
}

bool CpuExpertServer::answer_if_asked(Connection& client) {
  const Flag response(client.mail.mailbox->response);
  const uint32_t asked = Flag(client.mail.mailbox->request).load(std::memory_order_acquire);
  if (asked == response.load(std::memory_order_relaxed)) return false;
  answer(client);
  response.store(asked, std::memory_order_release);
  return true;
}

void CpuExpertServer::answer(Connection& client) {
  apply_workers();
  const Mailbox& mailbox = *client.mail.mailbox;
  const ExpertId first = mailbox.layer * client.tiers.cache.sizes().experts_per_layer;
  on_disk_.clear();
  for (const ExpertUse& use : std::span(mailbox.uses).first(mailbox.use_count)) {
    if (const Slot slot = client.tiers.cache.slot_of(first + use.expert); slot != kNoSlot) {
      add_task(client, use, client.tiers.ram + slot);
    } else if (step_ == Step::real) {
      on_disk_.push_back(&use);
    }
  }
  std::span unread(on_disk_);
  do {
    const size_t count = std::min<size_t>(unread.size(), shape_.mixture.used);
    if (count > 0) read_and_add_tasks(client, unread.first(count));
    unread = unread.subspan(count);
    run_tasks(client);
  } while (!unread.empty());
}

void CpuExpertServer::add_task(Connection& client, const ExpertUse& use, const uint8_t* expert) {
  const ExpertLayout& layout = client.tiers.model.experts()[client.mail.mailbox->layer].layout;
  ExpertTask& task = tasks_.emplace_back(layout.at(expert), use.row_count);
  task.biases = layout.biases_at(expert);
  for (int r = 0; r < use.row_count; ++r) {
    const size_t output = static_cast<size_t>(use.rows[r]) * client.mail.places + use.places[r];
    task.rows[r] = {use.rows[r], client.mail.outputs + output * shape_.width};
  }
  client.report.computed.bytes += layout.bytes;
}

void CpuExpertServer::read_and_add_tasks(Connection& client, std::span<const ExpertUse* const> uses) {
  const Clock::time_point start = Clock::now();
  const ExpertSizes& sizes = client.tiers.cache.sizes();
  const int layer = client.mail.mailbox->layer;
  const int size_class = sizes.class_of_layer[layer];
  const std::span<const Slot> spares = client.tiers.cache.spares(size_class);
  size_t& taken = client.spares_taken[size_class];
  std::vector<Slot> slots;
  std::vector<ExpertRead> reads;
  for (const ExpertUse* use : uses) {
    const Slot slot = slots.emplace_back(taken < spares.size() ? spares[taken++] : kNoSlot);
    reads.push_back({layer * sizes.experts_per_layer + use->expert,
                     slot != kNoSlot ? client.tiers.ram + slot
                                     : overflow_.data() + reads.size() * sizes.classes[size_class].bytes});
  }

  read_or_report(
      reads.size(),
      [&](size_t first, size_t count) { client.tiers.disk.read(std::span(reads).subspan(first, count)); },
      [&](size_t i, const std::string& message) {
        reads[i].to = nullptr;
        for (const int row : std::span(uses[i]->rows).first(uses[i]->row_count))
          client.report.failures.add(row, message);
      });
  for (size_t i = 0; i < reads.size(); ++i) {
    if (reads[i].to == nullptr) continue;
    add_task(client, *uses[i], reads[i].to);
    client.report.read.push_back({reads[i].expert, slots[i]});
  }
  client.report.disk_seconds += seconds_since(start);
}

void CpuExpertServer::run_tasks(Connection& client) {
  const Clock::time_point start = Clock::now();
  runner_.run(tasks_, client.mail.inputs);
  tasks_.clear();
  client.report.computed.seconds += seconds_since(start);
}

}  // namespace strata::backend
