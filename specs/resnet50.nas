# ResNet-50, with the parameter count of keras.applications.ResNet50(weights=None).
import resnet

data shape=224x224x3 classes=1000

model {
  resnet depths=[3, 4, 6, 3] units=64
}
