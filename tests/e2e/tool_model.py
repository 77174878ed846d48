"""A scripted model that says one thing until it sees a tool's result, and another from then on."""

import gguf
import numpy as np

END_OF_RESULT = 264  # </tool_response>


def tool_user(models, before, after, *options):
    """Its one attention head looks for the end of a result, and the first token depends on what it finds."""
    path = models.scripted([*before, "<|im_end|>", *after], *options, thinks=True)
    weights = {
        tensor.name.removesuffix(".weight"): tensor.data for tensor in gguf.GGUFReader(path, "r+").tensors
    }
    width = weights["token_embd"].shape[1]
    start, is_result, saw_result = 0, width - 1, width - 2  # Columns of the residual stream.
    assert len(before) + len(after) + 1 < saw_result

    weights["token_embd"][END_OF_RESULT] = np.eye(width)[is_result]
    weights["blk.0.attn_norm"][:] = 1
    for name in ("q", "k", "v"):
        weights[f"blk.0.attn_{name}"][:] = 0
    weights["blk.0.attn_q"][-1] = 4  # The last dimension is the one that position turns least.
    weights["blk.0.attn_k"][-1, is_result] = 1
    weights["blk.0.attn_v"][0, is_result] = 1
    weights["blk.0.attn_output"][saw_result, 0] = width**-0.5

    # Either column alone leaves the script's next token ahead, and both together overtake it.
    output = weights["output"]
    lead, first_after = output.max(), output[:, len(before) + 1].argmax()
    output[first_after, [start, saw_result]] = 0.67 * lead
    output.flush()
    return path
