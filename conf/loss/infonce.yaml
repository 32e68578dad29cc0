_target_: htl.factorization.InfoNCE
temperature: 1.0
learn_temperature: false
batch_rows: 1024
