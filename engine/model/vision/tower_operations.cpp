#include "engine/model/vision/tower_operations.h"

namespace strata::model {

bool run_tower_block(const TowerWeights& weights, int index, TowerOperations& pass) {
  if (index == 0) pass.embed(weights.patches, weights.position_table);
  const TowerBlock& block = weights.blocks[index];
  pass.read_normed(block.attention_norm);
  pass.attention(block.qkv, block.attention_output);
  pass.read_normed(block.network_norm);
  pass.network(block.up, block.down);
  if (&block != &weights.blocks.back()) return false;
  pass.read_normed(weights.output_norm);
  pass.merge(weights.merger_up, weights.merger_down);
  return true;
}

}  // namespace strata::model
