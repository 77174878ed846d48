// Places threads on purpose, and reports where they really are.
//
// A thread's role is its name in the kernel, so there is no registry, and `ps -L` and `top -H` show it.
// A new thread inherits the name and CPU mask of its creator.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "engine/base/platform/cpu_set.h"

namespace strata {

enum class ThreadRole {
  main,  // The event loop. It keeps the process's name.
  housekeeping,
  decode,
  worker,
  expert_server,
  loader,
  cuda_callback,
  cuda_driver,  // Recognised by the names that the driver gives.
  libuv_pool,
  other,
};

// "decode", "flag-server".
std::string_view role_name(ThreadRole role);

// Binds the calling thread to `cpus` and names it. If the system refuses, it warns and the thread runs
// where it did. `index` tells workers and loaders apart.
void place_this_thread(ThreadRole role, const CpuSet& cpus, int index = 0);

// Names the calling thread without binding it. Safe in a CUDA host function.
void name_this_thread(ThreadRole role, int index = 0);

struct ThreadInfo {
  int id = 0;
  std::string name;
  ThreadRole role = ThreadRole::other;
  CpuSet cpus;  // The kernel's mask, whatever was planned.
};

// Every thread of the process, by rising id.
std::vector<ThreadInfo> list_threads();

// The CPU time that a thread has had. 0 once it has ended.
uint64_t cpu_nanoseconds(std::thread::native_handle_type thread);

// A number that grows whenever the process reads from a disk, be it directly or to fill a page.
uint64_t disk_activity();

}  // namespace strata
