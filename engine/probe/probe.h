// What `stratactl doctor` measures on the GPU. stratactl does not link CUDA, so it runs
//
//   stratad --probe link|callbacks-warmed-before|callbacks-warmed-after GPU
//
// which prints one JSON object and exits. Each probe needs a process of its own, since CUDA starts its
// callback thread only once.
#pragma once

#include <span>
#include <string>

namespace strata {

// `arguments` is argv without the program's name.
bool asks_for_probe(std::span<const char* const> arguments);

// The object has only "obstacle" if the GPU cannot be used. It pins the calling thread.
std::string run_probe(std::span<const char* const> arguments);

}  // namespace strata
