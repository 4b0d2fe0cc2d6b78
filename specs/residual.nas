# A residual network: how many stages, how deep is each, and how wide is the first?
data digits

let width = 16|32

model {
  conv units=width padding=same norm=batch
  stack[1..3] name=stage index=stage {
    residual[1..2] index=i {
      conv units=(width * 2 ^ stage) stride=(2 if stage > 0 and i == 0 else 1) norm=batch
      conv units=(width * 2 ^ stage) norm=batch
    }
  }
  globalpool
}

train lr=1e-3|3e-3 schedule=cosine epochs=10
search trials=10
