// What the draft layer has beyond any other layer: the states that it is handed, and their join with tokens.
#include <algorithm>

#include "engine/backend/cpu/pass.h"
#include "engine/backend/cpu/vector_math.h"
#include "engine/model/forward.h"

namespace strata::cpu {

void Pass::draft(std::span<const backend::Row> rows) {
  begin(rows, /*drafting=*/true);
  for (int row = 0; row < row_count(); ++row) recall_state(row);
  model::forward_draft_layer(*loaded_.weights.draft, *this);
}

void Pass::recall_state(int row) {
  float* state = scratch_.draft.states[row];
  if (const int position = rows_[row].position(); position > 0) {
    std::copy_n(recent(sequence_of(row).carried(), row, position - 1), shape_.residual_width(), state);
  } else {
    std::fill_n(state, shape_.residual_width(), 0.0F);
  }
}

// A row's state takes the place of the one before it, which the row has yet to join.
void Pass::keep_state(model::Carried state) {
  const Vectors& states = state == model::Carried::residual ? scratch_.residual : scratch_.input;
  for (int row = 0; row < row_count(); ++row) {
    recall_state(row);
    std::copy_n(states[row], states.width(), recent(sequence_of(row).carried(), row, rows_[row].position()));
  }
}

void Pass::join_state(const model::DraftLayer& draft) {
  const int width = shape_.width;
  each_row([&](int row) {
    float* token = scratch_.input[row];
    look_up(loaded_.draft_embedding, row, token);
    float* state = scratch_.draft.states[row];
    rms_norm(state, state, draft.state_norm, shape_.epsilon, shape_.residual_width());
    for (int stream = 0; stream < shape_.streams; ++stream) {
      float* pair = scratch_.draft.pairs[row * shape_.streams + stream];
      rms_norm(pair, token, draft.token_norm, shape_.epsilon, width);
      std::copy_n(state + stream * width, width, pair + width);
    }
  });
  project(scratch_.draft.pairs, {{draft.join, scratch_.residual.cut(width)}}, row_count() * shape_.streams);
  lag_ = 1;
}

}  // namespace strata::cpu
