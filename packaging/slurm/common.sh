# shellcheck shell=sh
# What the prolog and the epilog share. Slurm gives them no PATH, and discards what they print.

PATH=${VIPLANE_PATH:+$VIPLANE_PATH:}/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
export PATH

# A hang would drain the node.
briefly() {
    timeout --signal KILL 3 "$@" </dev/null
}

# Returns viplane's exit code, and tells syslog of a failure.
hint() {
    said=$(briefly viplane hint --job "${SLURM_JOB_ID:?}" \
        --run-dir "${VIPLANE_RUN_DIR:-/run/viplane}" "$@" 2>&1) && return
    code=$?
    [ $code != 137 ] || said="viplane does not answer"
    briefly logger -t viplane-slurm -- "the $1 of job $SLURM_JOB_ID was not taken: $said"
    return $code
}
