"""What every task builds on: the task and metric records, the evaluator, requirements and the report structs."""
