"""Generating text: `LanguageModel` and its parts."""
