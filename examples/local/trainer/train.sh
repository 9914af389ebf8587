# Stands in for a training run, which writes a checkpoint when it is told to stop and resumes from it.
if [ -e checkpoint ]; then
    echo "resuming from step $(cat checkpoint) on $DISPATCHER_NODE"
    echo "trained for $(($(cat checkpoint) + 10)) steps" > model.txt
    exit
fi
step=0
trap 'echo $step > checkpoint; echo "saved step $step"; exit 143' TERM
echo "starting from step 0 on $DISPATCHER_NODE"
while sleep 0.1 & wait $!; do step=$((step + 1)); done
