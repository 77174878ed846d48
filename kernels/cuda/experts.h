// Experts that have a few rows each, to the bits of kernels/exact.h.
#pragma once

#include "kernels/cuda/host_wait.h"
#include "kernels/cuda/quantized.h"
#include "kernels/cuda/routing.h"
#include "kernels/shapes.h"

namespace strata::cuda {

// The values inside the experts, each array [rows][places][width].
struct InnerValues {
  float* gate = nullptr;
  float* up = nullptr;
  float* activated = nullptr;
  int width = 0;
};

struct ExpertWork {
  ExpertLayout routed;
  Activation activation = Activation::swiglu;
  ExpertJob* jobs = nullptr;
  const int* job_count = nullptr;  // null if there are as many as the launch allows for
  Operand input;                   // [rows][width]
  InnerValues inner;               // scratch
  float* outputs = nullptr;        // [rows][places][width]
  int places = 0;

  // The rest is for a decode step.
  Matrix shared_down;  // Unless it is empty, the last place of `inner` has the shared expert's gate and up.
  MailboxView mail;
  const uint32_t* request = nullptr;  // that the CPU must answer
  HostWait wait;
  LayerTimes* times = nullptr;
};

// Fills `outputs` for up to `most_jobs` jobs of up to `rows` rows each: by computing them from VRAM or pinned
// RAM, or by collecting the CPU's results. If a job has a `cache_slot`, its whole expert is copied there.
void run_experts(const LaunchContext& context, const ExpertWork& work, int most_jobs, int rows);

}  // namespace strata::cuda
