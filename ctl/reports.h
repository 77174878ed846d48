// The commands that print one of the daemon's reports: for people, or as the daemon's JSON.
#pragma once

#include "ctl/client.h"
#include "engine/base/platform/cpu_set.h"

namespace strata::ctl {

void show_status(const Client& daemon, bool as_json);
void show_threads(const Client& daemon, bool as_json);

// Where decode steps have found their experts.
struct ExpertCounts {
  int64_t hits = 0;
  int64_t pcie_misses = 0;
  int64_t cpu_misses = 0;

  static ExpertCounts in(const json::Value& object);
  static ExpertCounts in_status(const json::Value& status) { return in(status["backend"]["expert_counts"]); }
  // The hit rate, and where the rest went.
  [[nodiscard]] std::string shares() const;
  [[nodiscard]] int64_t total() const { return hits + pcie_misses + cpu_misses; }
};

// These are for the "backend" object of a status.
// One of the `cards` in a report.
void print_card(const json::Value& card);

bool has_gpu(const json::Value& backend);
// "10 in VRAM, 20 in RAM, 2 on disk".
std::string expert_tiers(const json::Value& backend);
// The share of the decode steps' time, from 0 to 1.
double disk_wait_share(const json::Value& backend);

// "cuda:0 (NVIDIA H100)" or "cpu".
std::string device_in_status(const json::Value& status);

CpuSet cpus_in(const json::Value& list);

// Tokens a second, or 0 if no time passed.
double token_rate(int64_t tokens, double milliseconds);

// One line of a report, with its value in the second column.
void print_row(std::string_view name, std::string_view value);

}  // namespace strata::ctl
