// Divides a model among several cards: its layers, and the RAM for the experts that they do not hold.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace strata::backend {

struct LayerNeeds {
  uint64_t dense_bytes = 0;
  uint64_t state_bytes = 0;  // of one full sequence
  uint64_t expert_bytes = 0;
};

struct Card {
  uint64_t room_bytes = 0;  // for those three
  double vram_bytes_per_second = 0;
  double link_bytes_per_second = 0;
};

// Both return the number of layers for each card, which is at least 1, or throw an Error if there are too
// few.
//
// The first finds the split with the shortest turn of an agent, among those that fit or else come nearest. A
// token takes `used_share` of a layer's experts. Each link counts as the PCIe width and generation that is
// nearest to its speed, so that noise cannot move a layer.
std::vector<int> split_layers(std::span<const LayerNeeds> layers, double used_share,
                              std::span<const Card> cards);
std::vector<int> split_layers(int layers, std::span<const int> shares);

// Whole parts of `total` in proportion to `weights`, which add up to it unless all the weights are 0.
std::vector<uint64_t> divide(uint64_t total, std::span<const uint64_t> weights);

struct ExpertBytes {
  uint64_t all = 0;
  uint64_t vram = 0;  // the room there
};

// The RAM for each card's experts. What VRAM cannot hold comes first.
std::vector<uint64_t> divide_ram(uint64_t bytes, std::span<const ExpertBytes> cards);

}  // namespace strata::backend
