# Xception, scaled down, with a choice of heads.
import xception

data digits

model {
  xception units=32|64 depth=1..3 stem=16|32 kernel=3|5 activation=relu|selu
  oneof name=pooling { globalpool avg; globalpool max; flatten }
  dense? units=64 dropout=0:0.4:0.2
}

train lr=1e-3|3e-3 epochs=10
search trials=10
