"""From the graded replies of `factgap check` to its measures, gates, sentences and page. No model is loaded here."""
