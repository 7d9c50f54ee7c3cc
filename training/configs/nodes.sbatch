#!/bin/bash
# A study whose labelling and training span several nodes:  sbatch nodes.sbatch STUDY.yaml --out DIR
# DIR, the models' cache and the Python environment must be on a file system that all the nodes see.
#SBATCH --job-name=factgap
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=8
#SBATCH --exclusive
#SBATCH --mem=0
#SBATCH --time=24:00:00
#SBATCH --requeue
#SBATCH --signal=B:USR1@600
#SBATCH --open-mode=append

# Labelling runs on Ray, if it is installed, with a worker for each GPU of each node. Only this job has the token.
nodes=${SLURM_JOB_NUM_NODES:-1}
cluster=()
if ((nodes > 1)) && command -v ray >/dev/null; then
    RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
    export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0
    port=$((30000 + (SLURM_JOB_ID + 997 * ${SLURM_RESTART_COUNT:-0}) % 2000))  # the last start's Ray may still be ending
    address=$SLURMD_NODENAME:$port
    trap 'kill $(jobs -p) 2>/dev/null' EXIT
    # With no valid proxy for these hosts, Ray does not ask them which cloud it is in.
    env {http://169.254.169.254,http://metadata.google.internal}_proxy=none:// \
        ray start --block --head --port "$port" --include-dashboard false >/dev/null &
    srun --overlap --nodes=$((nodes - 1)) --ntasks=$((nodes - 1)) --exclude="$SLURMD_NODENAME" \
        ray start --block --address "$address" >/dev/null &
    timeout 600 python - "$address" "$nodes" <<'PYTHON' || { echo "Ray did not start on all $nodes nodes." >&2; exit 1; }
import sys, time, ray

ray.init(sys.argv[1], logging_level="error")
while sum(node["Alive"] for node in ray.nodes()) < int(sys.argv[2]):
    time.sleep(1)
PYTHON
    cluster=(--ray-address "$address")
elif ((nodes > 1)); then
    echo "Only this node will label. For all of them: pip install 'factgap[ray]'" >&2
fi

# No srun here: the study runs on this node alone, and starts each training run on all of them.
factgap run "$@" "${cluster[@]}" &
study=$!
# USR1 warns of the time limit. TERM is pre-emption, after which Slurm requeues the job itself, or scancel.
trap 'out_of_time=1; kill -TERM "$study"' USR1
trap 'kill -TERM "$study"' TERM
wait "$study"
status=$?
while kill -0 "$study" 2>/dev/null; do wait "$study"; done  # a signal cuts a wait short, while the run is still saving
if [[ -n ${out_of_time:-} ]]; then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
