// Keeps the model: loads it, unloads it, and loads it again as it was.
//
// The files stay open all along, the draft layer's too, so a model whose name has gone to another file is
// served until a restart. A file that is rewritten in place is opened anew, and must have the same header as
// before.
//
// Owned by the decode thread. Any thread may call status().
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <stop_token>
#include <string>
#include <utility>
#include <vector>

#include "engine/backend/open.h"
#include "engine/live/steward.h"
#include "engine/served_model.h"

namespace strata {

using BackendOpener = std::function<decltype(open_backend)>;

// What the decode thread shares with the others.
struct Commons {
  static constexpr size_t kQueueCapacity = 64;

  LiveSettings settings;
  const CpuPlan cpus;
  JobQueue queue{kQueueCapacity};
  ActivityBoard board;
  Scribe scribe{cpus.housekeeping};
};

// All that there is only while the model is loaded.
struct Workplace {
  // Applies the settings in force.
  Workplace(std::unique_ptr<Backend> opened, const ServedModel& model, Commons& commons,
            std::filesystem::path profile_file);

  // As in Steward. They also publish the outcome.
  void apply_placement();
  void apply_prefill();
  // Whether the settings in force differ from those that apply_prefill() last applied.
  [[nodiscard]] bool prefill_changed() const;

  const LiveSettings& settings;
  const std::unique_ptr<Backend> backend;
  const Lexicon lexicon;
  PromptCache prompts;
  Steward steward;
  Scheduler scheduler;
  std::pair<std::optional<int>, bool> applied_prefill;
};

struct LoadStatus {
  enum class Phase { loading, loaded, unloading, unloaded };

  Phase phase = Phase::loading;
  uint64_t loaded_bytes = 0;
  uint64_t total_bytes = 0;            // 0 until the first weights have been read
  const ServedModel* model = nullptr;  // null until it has loaded once
  std::optional<double> load_seconds;  // of the latest load that succeeded
};

class Keeper {
 public:
  // `changed` is told of each new phase.
  Keeper(Commons& commons, BackendOpener open, std::function<void()> changed);

  // Both leave the thread on the decode core. They give up with an Error once a stop is requested.
  void load(const std::stop_token& stop);
  // After a RequestError the model is unloaded, and may load the next time. After anything else only a new
  // process helps.
  void load_again(const std::stop_token& stop);
  // Saves the profile, and frees the GPU and the RAM.
  void unload();

  // Null while the model is unloaded.
  [[nodiscard]] Workplace* workplace() const { return workplace_.get(); }
  // Whether the back end still reads from a file that has been rewritten since it was loaded.
  [[nodiscard]] bool stale() const;
  [[nodiscard]] LoadStatus status() const;

 private:
  using Phase = LoadStatus::Phase;

  void reopen_files();
  gguf::Files reopen(const gguf::Files& old);
  std::unique_ptr<Backend> open(const BackendOptions& options, const std::stop_token& stop);
  [[nodiscard]] BackendOptions options() const;
  void settle(std::unique_ptr<Backend> backend, Clock::time_point start);
  [[noreturn]] void stay_unloaded(RequestError::Kind kind, const std::exception& cause);
  void enter(Phase phase);

  Commons& commons_;
  const BackendOpener open_;
  const std::function<void()> changed_;

  std::optional<gguf::Files> files_;
  std::shared_ptr<const gguf::Files> draft_files_;  // null without a draft-model
  std::unique_ptr<ServedModel> model_;
  std::filesystem::path profile_file_;
  std::vector<float> profile_;  // Kept here too, since the state folder may not take it.
  bool reads_ngrams_ = false;
  bool on_gpu_ = false;
  std::unique_ptr<Workplace> workplace_;

  mutable std::mutex mutex_;
  LoadStatus status_;
};

}  // namespace strata
