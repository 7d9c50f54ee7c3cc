# Is it knowledge that makes the gap? These arms are alike in answer frequency and copy rate.
model: HuggingFaceTB/SmolLM2-135M
data: eq
arms: [matched_known, matched_unknown]
sizes: {arm: 300, validation: 200, test: 500}
probe: {sets: 3}
demonstrations: {sets: 1}
training: {epochs: 5, batch_size: 32, learning_rate: 1.0e-4}
evaluation: {tasks: [eq_id], untuned: false}
out: runs/small/eq_matched
reuse: runs/small
