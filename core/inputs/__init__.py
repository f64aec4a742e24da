"""Makes the inputs of a run, from the user's data or from Halfwise's own, and tries them on fp32."""
