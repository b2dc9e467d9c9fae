"""SearchEval: where does a language model's multi-step reasoning break?"""

__version__ = "0.1.0"
