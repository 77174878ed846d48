"""A scripted model that says one thing until it sees a tool's result, and another from then on."""

import gguf
import numpy as np

END_OF_RESULT = 264  # </tool_response>


def weights_in(path):
    return {
        tensor.name.removesuffix(".weight"): tensor.data for tensor in gguf.GGUFReader(path, "r+").tensors
    }


def tool_user(models, before, after, *options, mmproj=None):
    """Its one attention head looks for the end of a result, and the first token depends on what it finds.

    With `mmproj`, a copy of the test tower that this alters, the head looks for an image's vectors instead.
    """
    options += ("--images",) if mmproj else ()
    path = models.scripted([*before, "<|im_end|>", *after], *options, thinks=True)
    weights = weights_in(path)
    width = weights["token_embd"].shape[1]
    start, is_result, saw_result = 0, width - 1, width - 2  # Columns of the residual stream.
    assert len(before) + len(after) + 1 < saw_result

    if mmproj:
        tower = weights_in(mmproj)
        tower["mm.2"][:] = 0
        tower["mm.2.bias"][:] = np.eye(width)[is_result]
        tower["mm.2"].flush()
        weights["blk.0.attn_q_norm"][:] = weights["blk.0.attn_k_norm"][:] = 1
    else:
        weights["token_embd"][END_OF_RESULT] = np.eye(width)[is_result]
    weights["blk.0.attn_norm"][:] = 1
    for name in ("q", "k", "v"):
        weights[f"blk.0.attn_{name}"][:] = 0
    last = len(weights["blk.0.attn_k"]) - 1  # This dimension is the one that position turns least.
    weights["blk.0.attn_q"][last] = 4
    weights["blk.0.attn_k"][last, is_result] = 1
    weights["blk.0.attn_v"][0, is_result] = 1
    weights["blk.0.attn_output"][saw_result, 0] = width**-0.5 * (2 if mmproj else 1)  # Its gate halves it.

    # Either column alone leaves the script's next token ahead, and both together overtake it.
    output = weights["output"]
    lead, first_after = output.max(), output[:, len(before) + 1].argmax()
    output[first_after, [start, saw_result]] = 0.67 * lead
    output.flush()
    return path
