data target=cut shape=22 classes=5 limit=10000 validation=5000 test=30000

let act = relu|tanh
let drop = 0|0.1|0.3

model {
  dense[1..2] name=hidden units=16:128:x2 activation=act dropout=drop
}

train lr=3e-4|1e-3|3e-3|1e-2|3e-2 batch=128 epochs=9
search strategy=grid
