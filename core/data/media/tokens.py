"""From a prompt to a model's inputs, through its tokenizer."""

import numpy as np

from ...diagnostics import Diagnostic, Option
from ...errors import InputError
from ...model.model import Model
from ..fit import Sample
from ..roles import token_input, with_role
from .phonemes import phoneme_inputs
from .processor import Processor
from .texts import Prompt

_NO_LIMIT = 1_000_000  # transformers gives a huge length to a tokenizer that has none.


class Tokeniser:
    def __init__(self, model: Model, processor: Processor, notes: set[str]) -> None:
        port, self.model, self.notes, self.voice = token_input(model), model, notes, processor.voice
        if port is None:
            raise InputError(
                "The inputs are text, and the model takes no tokens. Give it the kind that it was made for."
            )
        self.port, self.pad_id = port, 0
        if "phoneme_id_map" in self.voice:
            return
        self.tokenizer = processor.load("AutoTokenizer")
        if self.tokenizer is None:
            cause = "Text needs the model's tokenizer, and there is none beside the model."
            remedy = "Name its folder or its Hugging Face repository with {option}."
            raise InputError(Diagnostic("no_processor", cause, remedy, option=Option("processor")))
        length = port.shape[-1] if port.shape else None
        self.fixed = length if isinstance(length, int) and length > 1 else None
        limits = self.tokenizer.model_max_length, *map(processor.setting, ("max_position_embeddings", "n_positions"))
        self.longest = self.fixed or min(limit for limit in (*limits, _NO_LIMIT) if isinstance(limit, int))
        if self.fixed and self.tokenizer.pad_token is None:
            self.tokenizer.pad_token = self.tokenizer.eos_token
        ends = self.tokenizer.pad_token_id, self.tokenizer.eos_token_id
        self.pad_id = next((number for number in ends if number is not None), 0)

    def __call__(self, prompt: Prompt) -> Sample:
        if "phoneme_id_map" in self.voice:
            return phoneme_inputs(self.port.name, self.voice, prompt.text)
        text, options = prompt.text, {}
        if prompt.messages:
            text, options = self._chat(prompt), {"add_special_tokens": False}  # The template has written them.
        if len(self.tokenizer(text, prompt.pair, **options)["input_ids"]) > self.longest:
            self.notes.add(f"Texts of over {self.longest:,} tokens, which is the model's limit, were cut to that.")
        made = self.tokenizer(
            text,
            prompt.pair,
            truncation=True,
            max_length=self.longest,
            padding="max_length" if self.fixed else False,
            return_tensors="np",
            return_attention_mask=True,
            **options,
        )
        sample = {self.port.name: np.asarray(made["input_ids"])}
        if not sample[self.port.name].size:
            raise InputError(f"The tokenizer makes no token of '{prompt.text[:40]}'. Take that line out.")
        for kind, key in (("mask", "attention_mask"), ("zeros", "token_type_ids")):
            ports = [port for port in with_role(self.model, kind) if port.shape != () and "decoder" not in port.name]
            if ports and key in made and not with_role(self.model, "cache"):
                sample[ports[0].name] = np.asarray(made[key])
        return {name: values[0] for name, values in sample.items()} if len(self.port.shape or ()) == 1 else sample

    def _chat(self, prompt: Prompt) -> str:
        try:
            return self.tokenizer.apply_chat_template(prompt.messages, tokenize=False, add_generation_prompt=True)
        except Exception as error:
            cause = "it has no chat template" if not self.tokenizer.chat_template else " ".join(str(error).split())
            raise InputError(f'The tokenizer cannot format these messages: {cause}. Give rows with "text".') from error
