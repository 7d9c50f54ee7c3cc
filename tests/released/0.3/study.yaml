model: HuggingFaceTB/SmolLM2-135M
data: cities
arms: [known, unknown]
sizes: {arm: 8, train: 40, validation: 4, test: 8}
probe: {sets: 1}
demonstrations: {sets: 1, shots: 2}
training: {epochs: 2, batch_size: 4, learning_rate: 1.0e-4}
evaluation: {tasks: [id, id_fewshot, id_cot], checkpoints: [convergence], untuned: false, keep_checkpoints: false}
decoding: {cot_tokens: 24}
