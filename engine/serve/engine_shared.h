// The parts of the engine that the decode thread shares with other threads. Each does its own locking, and
// all outlast an unload of the model.
#pragma once

#include "engine/base/platform/cpu_plan.h"
#include "engine/base/platform/request_ram.h"
#include "engine/base/platform/task_thread.h"
#include "engine/serve/request/request_queue.h"
#include "engine/serve/scheduler/activity.h"
#include "engine/settings/live_settings.h"

namespace strata::serve {

struct EngineShared {
  static constexpr size_t kQueueCapacity = 64;

  settings::LiveSettings settings;
  const CpuPlan cpus;
  const std::shared_ptr<RequestRam> request_ram;
  RequestQueue queue{kQueueCapacity};
  SharedActivity activity;
  // Writes the state files and reads the configuration. Last, since its tasks use the other members.
  TaskThread disk{cpus.housekeeping};
};

}  // namespace strata::serve
