#include "engine/base/platform/threads.h"

#include <pthread.h>
#include <sched.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <filesystem>
#include <fstream>

#include "engine/base/log.h"
#include "engine/base/strings.h"

namespace strata {
namespace {

// By ThreadRole. Those that are given to threads fit the kernel's 15 bytes, with an index where they take
// one.
constexpr std::array<std::string_view, 10> kRoleNames = {
    "main",   "housekeeping",  "decode",      "worker",     "flag-server",
    "loader", "cuda-callback", "cuda-driver", "libuv-pool", "other"};
static_assert(kRoleNames.size() == static_cast<size_t>(ThreadRole::other) + 1);

// A cpu_set_t holds 1,024 CPUs, and Linux allows 8,192.
using Mask = std::array<cpu_set_t, 8>;
constexpr int kMaxCpus = 8 * CPU_SETSIZE;

ThreadRole role_of(int id, std::string_view name) {
  if (id == ::getpid()) return ThreadRole::main;
  for (size_t role = 0; role < kRoleNames.size(); ++role) {
    if (name.starts_with(kRoleNames[role])) return static_cast<ThreadRole>(role);
  }
  if (name.starts_with("cuda")) return ThreadRole::cuda_driver;  // cuda-EvtHandlr, cuda00001400006.
  if (name == "libuv-worker") return ThreadRole::libuv_pool;     // From libuv 1.50.
  return ThreadRole::other;
}

// Empty if the thread has ended.
CpuSet mask_of(int id) {
  Mask mask{};
  CpuSet cpus;
  if (::sched_getaffinity(id, sizeof mask, mask.data()) != 0) return cpus;
  for (int cpu = 0; cpu < kMaxCpus; ++cpu) {
    if (CPU_ISSET_S(cpu, sizeof mask, mask.data())) cpus.push_back(cpu);
  }
  return cpus;
}

}  // namespace

std::string_view role_name(ThreadRole role) { return kRoleNames[static_cast<size_t>(role)]; }

void name_this_thread(ThreadRole role, int index) {
  if (::gettid() == ::getpid()) return;  // Its name is the process's, by which `ps` and `pgrep` find it.
  std::string name(role_name(role));
  if (role == ThreadRole::worker || role == ThreadRole::loader) name += fmt::format("-{}", index);
  ::pthread_setname_np(::pthread_self(), name.c_str());
}

void place_this_thread(ThreadRole role, const CpuSet& cpus, int index) {
  name_this_thread(role, index);
  Mask mask{};
  for (const int cpu : cpus) CPU_SET_S(cpu, sizeof mask, mask.data());
  if (::sched_setaffinity(0, sizeof mask, mask.data()) == 0) return;
  const int number = errno;
  log::warning("cannot bind the {} thread to CPUs {}: {}; it stays on {}, which may be slower",
               role_name(role), format_cpus(cpus), errno_text(number), format_cpus(mask_of(0)));
}

std::vector<ThreadInfo> list_threads() {
  std::vector<ThreadInfo> threads;
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
    ThreadInfo thread{.id = std::stoi(task.path().filename())};
    std::getline(std::ifstream(task.path() / "comm"), thread.name);
    thread.role = role_of(thread.id, thread.name);
    thread.cpus = mask_of(thread.id);
    if (!thread.cpus.empty()) threads.push_back(std::move(thread));
  }
  std::ranges::sort(threads, {}, &ThreadInfo::id);
  return threads;
}

uint64_t cpu_nanoseconds(std::thread::native_handle_type thread) {
  clockid_t clock{};
  timespec time{};
  if (::pthread_getcpuclockid(thread, &clock) == 0) ::clock_gettime(clock, &time);
  return time.tv_sec * 1'000'000'000 + time.tv_nsec;
}

uint64_t disk_activity() {
  rusage usage{};
  ::getrusage(RUSAGE_SELF, &usage);
  return usage.ru_majflt + usage.ru_inblock;
}

}  // namespace strata
