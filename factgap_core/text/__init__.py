"""Reads text by rule, with no model: sentences, words, exact match, abstention and the grader."""
