#!/usr/bin/env bash
# Extracts in an array of jobs, and merges once all have succeeded.
# Usage: bash extract.slurm IMAGES FILTERS OUT SHARDS [sbatch options]
set -euo pipefail
export IMAGES=$1 FILTERS=$2 OUT=$3 SHARDS=$4
shift 4
mkdir -p "$OUT.shards"

array=$(sbatch --parsable --array="0-$((SHARDS - 1))" --cpus-per-task=2 --mem=2G --time=1:00:00 \
    --requeue --output="$OUT.shards/%a.log" "$@" <<'JOB'
#!/usr/bin/env bash
exec hybridnet extract "$IMAGES" --filters "$FILTERS" --threads "$SLURM_CPUS_PER_TASK" \
    --shard "$SLURM_ARRAY_TASK_ID/$SHARDS" --out "$OUT.shards/$SLURM_ARRAY_TASK_ID.h5"
JOB
)

sbatch --dependency="afterok:${array%%;*}" --kill-on-invalid-dep=yes --mem=2G --time=1:00:00 \
    --output="$OUT.shards/merge.log" "$@" <<'JOB'
#!/usr/bin/env bash
exec hybridnet merge "$OUT.shards"/*.h5 --out "$OUT"
JOB
