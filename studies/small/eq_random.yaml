# Where does a mix of facts, drawn whatever their labels, lie between the two arms?
model: HuggingFaceTB/SmolLM2-135M
data: eq
arms: [known, unknown, random]
compare: [[known, random], [random, unknown]]
sizes: {arm: 300, validation: 200, test: 500}
probe: {sets: 3}
demonstrations: {sets: 1}
training: {epochs: 5, batch_size: 32, learning_rate: 1.0e-4}
evaluation: {tasks: [eq_id], untuned: false}
out: runs/small/eq_random
reuse: runs/small
