# `factgap demo`: a whole study that is small enough for a laptop, on facts that need no download.
# The facts are cities and their countries from GeoNames (https://www.geonames.org, CC BY 4.0).
model: HuggingFaceTB/SmolLM2-135M
data: cities
arms: [known, unknown]
sizes: {arm: 256, validation: 100, test: 400}
precision: fastest
probe: {sets: 3}
training: {epochs: 5, batch_size: 32, learning_rate: 1.0e-4}
